"""These modules find chains of like steps among a network's layers, and make a recurrent layer of each."""
