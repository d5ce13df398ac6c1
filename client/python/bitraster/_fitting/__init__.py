"""The parts of the ready-made fits to photographs."""
