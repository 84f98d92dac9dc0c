from meadow.offline import stay_offline

stay_offline()  # before any test imports Flower
