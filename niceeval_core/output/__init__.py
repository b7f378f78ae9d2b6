"""How results look: report blocks, the terminal, Markdown, JSON and exports."""
