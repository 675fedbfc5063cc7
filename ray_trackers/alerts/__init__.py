"""Noticing what is worth a person's attention, and telling them. See `docs/alerts.md`."""
