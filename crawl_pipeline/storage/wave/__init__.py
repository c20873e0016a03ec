"""An unfinished wave in the store: its layout, its records, and who owns each part."""
