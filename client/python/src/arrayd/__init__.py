"""NumPy over the network: `connect` gives an Array API namespace whose arrays live on an arrayd server."""

import pkgutil

from arrayd._array import Array
from arrayd._errors import Error
from arrayd._namespace import Namespace, connect
from arrayd._programs import Program

__all__ = ["Array", "Error", "Namespace", "Program", "connect"]

# The stubs that gRPC generates are `arrayd.v1`, wherever their user keeps them.
__path__ = pkgutil.extend_path(__path__, __name__)
