- &first
  question: One?
  answer: no
  number: 007
  version: 1.10
  day: 2024-01-02
  time: 12:30
  nothing: ~
  flag: true
  count: 3
- <<: *first
  question: |
    Two
    lines?
