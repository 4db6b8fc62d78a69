"""From what the machine has to what it may offer, which every other subject builds on."""
