from .opening import RunsLike as RunsLike
from .opening import as_ensemble as as_ensemble
from .opening import open_ensemble as open_ensemble
from .opening import open_static as open_static
from .paths import expand_paths as expand_paths
from .summary import summarise as summarise
