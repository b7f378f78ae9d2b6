- id: pagination
  issue: With 25 results and 10 to a page, the last five results cannot be reached. Please fix it.

- id: prices
  issue: An item priced "19.99" is charged as 1998 cents. Please fix it.

- id: versions
  issue: >-
    We treat version 1.10.0 as older than 1.9.0. For example, latest(["1.9.0", "1.10.0"]) gives
    "1.9.0". Please fix it.
