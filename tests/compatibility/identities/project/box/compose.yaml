services:
  main:
    image: python:3.11-slim
