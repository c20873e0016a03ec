"""The least that a checked HTTPS fetch can cost: one handshake with each tenth name. Usage: handshakes.py CA SEEDS"""

import socket
import ssl
import sys
from pathlib import Path

context = ssl.create_default_context(cafile=sys.argv[1])
names = [url.split("/")[2] for url in Path(sys.argv[2]).read_text().split()[::10]]
for name in names:
    context.wrap_socket(socket.create_connection((name, 443)), server_hostname=name).close()
print(len(names))
