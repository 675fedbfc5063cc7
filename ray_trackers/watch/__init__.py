"""`ray-trackers watch`: the report of a sweep, kept up to date while it runs."""
