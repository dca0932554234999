"""The one runner of sweeps: it creates the folder, records races, uploads them and concludes."""
