"""The share of full speed that keeps the board under a temperature."""

MARGIN_CELSIUS = 2.0
BAND_CELSIUS = 12.0  # further below the limit, a rise changes nothing
SHARE_PER_DEGREE = 0.06
SHARE_PER_DEGREE_SECOND = 0.012


class Cooling:
    """A PI controller in its incremental form, which cannot wind up, and brakes before the limit is reached."""

    def __init__(self) -> None:
        self.share = 1.0
        self._room = BAND_CELSIUS

    def observe(self, celsius: float, max_celsius: float, seconds: float) -> None:
        room = min(max_celsius - MARGIN_CELSIUS - celsius, BAND_CELSIUS)
        change = SHARE_PER_DEGREE * (room - self._room) + SHARE_PER_DEGREE_SECOND * room * seconds
        self.share, self._room = min(max(self.share + change, 0.0), 1.0), room
