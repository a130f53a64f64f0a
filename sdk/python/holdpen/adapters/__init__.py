"""Each module fits holdpen into one agent framework, and needs the extra of the same name."""
