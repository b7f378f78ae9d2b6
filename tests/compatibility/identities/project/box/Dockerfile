FROM python:3.11-slim
COPY note.txt /
