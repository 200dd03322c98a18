"""A TCP proxy on loopback that fails as real links do."""
import contextlib
import socket
import struct
import threading
import time


class _Link:
    def __init__(self, client, server, budget):
        self.client, self.server, self.budget = client, server, budget
        self.silent = False

    def end(self):
        for side in (self.client, self.server):
            with contextlib.suppress(OSError):
                side.shutdown(socket.SHUT_RDWR)


class Proxy:
    """Forwards `address` to `target`, which may be changed.

    `cut_after` gives, for one connection after the other, the bytes towards the client after which it is cut. Once it
    runs out, connections are left alone. While `refusing` is set, new connections are reset. `rate` limits the bytes
    a second towards the client.
    """

    def __init__(self, target, cut_after=()):
        self.target = target
        self.refusing = False
        self.rate = None
        self.connections = self.cuts = self.bytes_to_client = 0
        self._budgets = iter(cut_after)
        self._links, self._pumps = [], []
        self._flowing = threading.Event()
        self._flowing.set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def cut(self):
        """Closes the present connections."""
        for link in list(self._links):
            link.end()

    def stall(self):
        """Stops reading from the server, as a host that is suspended, until resume()."""
        self._flowing.clear()

    def resume(self):
        self._flowing.set()

    def go_silent(self):
        """The present connections swallow everything from now on, even a close. New ones work."""
        for link in list(self._links):
            link.silent = True

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self.resume()
        for pump in self._pumps:
            pump.join()
        for link in self._links:
            link.client.close()
            link.server.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                self._connect(self._listener.accept()[0])

    def _connect(self, client):
        server = None
        if not self.refusing:
            with contextlib.suppress(OSError):
                server = socket.create_connection(self.target)
        if not server:
            client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            client.close()
            return
        link = _Link(client, server, next(self._budgets, None))
        self._links.append(link)
        self.connections += 1
        for side in (client, server):
            side.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for direction in (self._to_client, self._to_server):
            self._pumps.append(threading.Thread(target=self._pump, args=(link, direction), daemon=True))
            self._pumps[-1].start()

    @staticmethod
    def _pump(link, direction):
        with contextlib.suppress(OSError):
            direction(link)
        if not link.silent:
            link.end()

    @staticmethod
    def _to_server(link):
        while data := link.client.recv(1 << 16):
            if not link.silent:
                link.server.sendall(data)

    def _to_client(self, link):
        while data := link.server.recv(rate // 100 if (rate := self.rate) else 1 << 16):
            self._flowing.wait()
            if rate:
                time.sleep(len(data) / rate)
            if link.silent:
                continue
            data = data[:link.budget]
            link.client.sendall(data)
            self.bytes_to_client += len(data)
            if link.budget is not None:
                link.budget -= len(data)
                if link.budget == 0:
                    self.cuts += 1
                    return
