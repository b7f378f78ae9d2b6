FROM testbase:local
RUN useradd -m worker
WORKDIR /home/worker
COPY vault.sh /opt/
COPY skills /opt/skills
