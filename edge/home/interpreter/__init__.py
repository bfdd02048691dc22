"""Has the model read what Home Assistant's matcher cannot, under a grammar of the house's names."""
