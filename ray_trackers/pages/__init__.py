"""What `compare` and `report` show, in each format. A user's text stays text in all."""
