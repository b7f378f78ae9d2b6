FROM testbase:local
COPY ledger.py /
CMD ["python3", "/ledger.py"]
