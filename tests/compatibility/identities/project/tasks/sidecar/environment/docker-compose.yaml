services:
  main:
    init: true
    depends_on:
      ledger:
        condition: service_healthy
  ledger:
    build: ledger
    init: true
    healthcheck:
      test: ["CMD", "test", "-e", "/tmp/received"]
      interval: 200ms
      retries: 100
