"""The least that a checked HTTPS fetch can cost: one handshake with each host. Usage: handshakes.py CA HOSTS"""

import socket
import ssl
import sys
from pathlib import Path

context = ssl.create_default_context(cafile=sys.argv[1])
hosts = Path(sys.argv[2]).read_text().split()
for host in hosts:
    context.wrap_socket(socket.create_connection((host, 443)), server_hostname=host).close()
print(len(hosts))
