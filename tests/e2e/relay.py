"""A link to a test's coordinator that counts what passes, and can stall in mid-transfer."""

import contextlib
import math
import socket
import threading

import yaml


class Relay:
    def __init__(self, cluster, listener=None, port=None):
        """It leads to `port` on loopback, if that is given."""
        self.port = port
        self.cluster = cluster
        self.passed = 0
        self.limit = math.inf
        self.changed = threading.Condition()
        self.sockets = []
        self.listener = listener or socket.create_server(("127.0.0.1", 0))
        threading.Thread(target=self.accept, daemon=True).start()

    def config(self, role):
        """The cluster's admin.yaml or join.yaml, with this link's address."""
        path = self.cluster.folder / f"relayed-{role}.yaml"
        address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        path.write_text(yaml.safe_dump({**self.cluster.connection(role), "address": address}))
        return path

    def config_of_new_user(self, name):
        path = self.cluster.add_user(name)[1]
        address = f"127.0.0.1:{self.listener.getsockname()[1]}"
        path.write_text(yaml.safe_dump({**yaml.safe_load(path.read_text()), "address": address}))
        return path

    def start_agent(self, name, *flags):
        flags = [*self.cluster.agent_flags(name)[2:], "--join", self.config("join"), *flags]
        return self.cluster.start_and_await("joined", "muster-agent", *flags)

    def stall_after(self, limit):
        """Counts from 0 again."""
        with self.changed:
            self.passed, self.limit = 0, limit
            self.changed.notify_all()

    def cut(self):
        """Drops every connection with what is under way, and lets new ones flow."""
        for end in list(self.sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.stall_after(math.inf)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in [self.listener, *self.sockets]:
            end.close()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near = self.listener.accept()[0]
                far = socket.socket()
                self.sockets += [near, far]
                far.connect_ex(("127.0.0.1", self.port or int(self.cluster.address.split(":")[1])))
                for ends in ((near, far), (far, near)):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self.pump, args=ends, daemon=True).start()

    def pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 16):
                with self.changed:
                    self.changed.wait_for(lambda: self.passed < self.limit)
                sink.sendall(data)
                with self.changed:
                    self.passed += len(data)
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
