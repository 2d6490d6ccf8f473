"""Estimators that were fitted with scikit-learn, XGBoost or LightGBM become integer models here."""
