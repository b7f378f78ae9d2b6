FROM testbase:local
WORKDIR /app
