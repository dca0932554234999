"""From conf/ and a command line to a plan of cells. Hydra and OmegaConf stop here."""
