import socket

server = socket.create_server(("", 7000))
with open("/tmp/received", "wb", buffering=0) as received:
    while True:
        with server.accept()[0] as client:
            received.write(client.makefile("rb").readline())
