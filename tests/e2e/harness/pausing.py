"""Reads a session while it is paused and resumed."""
from . import htrace
from .session import records_of


class Reader:
    def __init__(self, session):
        self.session, self.stream, self.records = session, session.fetch(acknowledged=True), []

    @property
    def trace(self):
        return htrace.Trace(self.records)

    def until(self, condition):
        while not condition(self.trace):
            self.records += records_of(next(self.stream))

    def pause_and_resume(self, source):
        """Until that source has delivered both before and after."""
        for paused in (True, False):
            self.session.call("PauseSession", paused=paused)
            word = "paused" if paused else "resumed"
            self.until(lambda trace: word in [entry.text for entry in trace.journal])
        resumed = self.trace.named("sonde-journal")[-1].boottime
        self.until(lambda trace: any(record.sequence and record.boottime > resumed for record in trace.named(source)))

    def finish(self):
        self.session.stop()
        self.records += [record for response in self.stream for record in records_of(response)]
        return self.trace.check_whole()
