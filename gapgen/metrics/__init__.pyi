from .torch_metrics import GridMetrics as GridMetrics
from .torch_metrics import PoseMetrics as PoseMetrics
