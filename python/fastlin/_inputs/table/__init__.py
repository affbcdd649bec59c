"""Tables: reading their columns, learning an encoding from them, and applying it."""
