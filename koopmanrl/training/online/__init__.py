"""Online learning on a simulator, with learnt features and real backups."""
