FROM testbase:local
WORKDIR /srv
COPY test.sh /tests/
