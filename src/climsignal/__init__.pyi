from .assessment.assessing import Assessment as Assessment
from .assessment.assessing import assess as assess
from .attribution.warming import attribute as attribute
from .data.fetching import Selection as Selection
from .data.fetching import fetch as fetch
from .data.forcing import read_forcing as read_forcing
from .data.outlines import read_outlines as read_outlines
from .data.output import write_dataset as write_dataset
from .data.preparing import prepare as prepare
from .data.reading import open_ensemble as open_ensemble
from .data.reading import open_static as open_static
from .emulator.emulator import Emulator as Emulator
from .emulator.scoring import evaluate as evaluate
from .emulator.scoring import overall as overall
from .emulator.scoring.comparing import compare as compare
from .emulator.uncertainty import partition_uncertainty as partition_uncertainty
from .explore.explorer import Explorer as Explorer
from .indicator.extraction.extract import extract as extract
from .indicator.indicator import Indicator as Indicator
from .runtime.errors import InputError as InputError
from .sphere.regions import box as box
from .synthetic.earth import SyntheticEarth as SyntheticEarth
from .synthetic.scenarios import synthetic_forcing as synthetic_forcing
from .workflows.assessment import assess_study as assess_study

__version__: str
