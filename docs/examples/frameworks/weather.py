"""What the three agents share: their instructions and their one tool."""

MODEL = "gpt-5.4"
INSTRUCTIONS = "Answer questions about the weather. Look it up, and never guess."


def get_weather(city: str) -> str:
    """Today's weather in a city."""
    return {"Beijing": "21 °C", "Oslo": "4 °C"}.get(city, "unknown")
