"""Files: bags, image folders and the report."""
