from gambol.runs.stopping import StopRequest as StopRequest
