FROM testbase:local
RUN useradd -m -u 1501 worker && useradd -u 1502 tester
USER nobody
WORKDIR /srv
