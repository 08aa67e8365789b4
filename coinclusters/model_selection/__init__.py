"""Choose a run's preparation, method and k among candidates, and hold them through a series."""
