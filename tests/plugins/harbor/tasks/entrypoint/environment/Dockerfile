FROM testbase:local
WORKDIR /srv
COPY start.sh /start.sh
ENTRYPOINT ["bash", "/start.sh"]
