"""What people read: results, notes and all the drawing."""
