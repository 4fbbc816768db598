"""The writer. It runs beside Ray, and copies what Ray produces to a store."""
