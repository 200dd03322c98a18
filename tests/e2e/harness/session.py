"""The usual steps of a session, over a Connection."""
from .programs import wait_until
from .schema import pb


def plugin(name, config=None, *, interval=0, **settings):
    """A ProfilerPluginConfig. `config` is a message or bytes; `settings` make the text config of an external plugin."""
    if config is None:
        config = "".join(f"{key}: {str(value).lower() if isinstance(value, bool) else value}\n"
                         for key, value in settings.items()).encode()
    data = config if isinstance(config, bytes) else config.SerializeToString()
    return pb.ProfilerPluginConfig(name=name, sample_interval=interval, config_data=data)


def config_text(name, **settings):
    """The same as a text config, for `sonde record -c -`."""
    data = plugin(name, **settings).config_data.decode()
    return f'plugin_configs {{ plugin_name: "{name}" config_data {{\n{data}}} }}\n'


def records_of(response):
    """A FetchDataResponse's records, in the order of the trace."""
    return [*response.opening, *response.plugin_data, *response.session_data]


class Session:
    """Creates an ONLINE session. `config` holds further fields of ProfilerSessionConfig."""

    def __init__(self, connection, *plugins, pages=None, policy="RECYCLE", target=None, **config):
        if pages:
            config["buffers"] = [{"pages": pages, "policy": policy}]
        self.connection = connection
        self.created = connection.call("CreateSession", session_config={"session_mode": "ONLINE", **config},
                                       plugin_configs=plugins, target=target)
        self.id = self.created.session_id

    def call(self, method, **fields):
        return self.connection.call(method, session_id=self.id, **fields)

    def start(self, **fields):
        return self.call("StartSession", **fields)

    def wait_for_events(self, count):
        """Waits until its first plugin has produced that many, without reading any."""
        wait_until(lambda: self.start(once=True).plugin_status[0].produced_events >= count, f"{count} events")

    def stop(self):
        return self.call("StopSession")

    def destroy(self):
        return self.call("DestroySession")

    def fetch(self, **fields):
        return self.connection.start("FetchData", session_id=self.id, **fields)

    def collect(self, until=None):
        """All records of a started session. It is stopped once `until(the records so far)` is true."""
        records = []
        for response in self.fetch():
            records += records_of(response)
            if until and until(records):
                until = None
                self.stop()
        return records
