"""Read-only web pages about studies: their waves, sites, captures and changes. `app.py` lists the routes."""
