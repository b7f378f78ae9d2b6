"""Drawing report blocks and plans as text for a terminal."""
