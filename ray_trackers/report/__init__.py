"""`ray-trackers report`: a sweep's trials, ranked and explained. See `docs/report.md`."""
