"""Hand a measured cell over: its files, and a script that runs them without duelbench."""
