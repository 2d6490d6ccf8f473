"""From files to tables: one reader for each form, and what their columns mean."""
