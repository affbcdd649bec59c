"""What a fit leaves behind. It predicts without scikit-learn."""
