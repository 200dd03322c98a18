"""What the end-to-end tests and the benchmarks share. It speaks Sonde's formats without any of Sonde's code."""
from .pki import Pki
from .programs import BUILD, PLUGIN_DIR, ROOT, SANITIZER, SONDE, SONDED, sonde, start_sonde, wait_until
from .proxy import Proxy
from .schema import pb
from .server import Server
from .session import Session, config_text, plugin, records_of
from .users import Nobody
from .wire import Closed, Connection, RpcError, Status, refused

__all__ = [
    "BUILD", "Closed", "Connection", "Nobody", "PLUGIN_DIR", "Pki", "Proxy", "ROOT", "RpcError", "SANITIZER", "SONDE",
    "SONDED", "Server", "Session", "Status", "config_text", "pb", "plugin", "records_of", "refused", "sonde",
    "start_sonde", "wait_until",
]
