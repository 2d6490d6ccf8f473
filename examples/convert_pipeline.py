"""Turn a scikit-learn Pipeline into one integer model. Next: edge-ml export wine.edgeml --format c -o firmware"""

from sklearn.datasets import load_wine
from sklearn.decomposition import PCA
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import edge_ml

X, y = load_wine(return_X_y=True, as_frame=True)
X_train, X_test, y_train, _ = train_test_split(X, y, random_state=0)
pipeline = make_pipeline(StandardScaler(), PCA(6), SVC()).fit(X_train, y_train)

model = edge_ml.from_sklearn(pipeline, X_train)
model.save("wine.edgeml")

same = (model.predict(X_test) == pipeline.predict(X_test)).mean()
print(f"wine.edgeml answers as the pipeline does on {same:.1%} of unseen rows")
