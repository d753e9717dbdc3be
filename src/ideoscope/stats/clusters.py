"""Embedding clustering and keyword extraction."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.preprocessing import normalize

from ideoscope.stats.grids import IndexArray

PCA_DIMENSIONS = 30
KEYWORD_COUNT = 5
MAX_FIT_SAMPLES = 20_000  # later samples are assigned to the nearest cluster


def cluster_embeddings(embeddings: NDArray[np.floating], cluster_count: int) -> IndexArray:
    """Assign `embeddings` to `cluster_count` clusters by PCA and k-means, numbered by descending size."""
    sample = embeddings[:MAX_FIT_SAMPLES].astype(np.float32)
    pca = PCA(min(PCA_DIMENSIONS, *sample.shape), random_state=0).fit(sample)
    reduced = normalize(pca.transform(embeddings.astype(np.float32)))
    kmeans = KMeans(cluster_count, n_init=10, random_state=0).fit(reduced[:MAX_FIT_SAMPLES])
    labels = kmeans.predict(reduced)
    labels_by_size = np.argsort(-np.bincount(labels), kind="stable")
    size_ranks = np.argsort(labels_by_size)
    return size_ranks[labels]


def extract_keywords(texts: Sequence[str], groups: IndexArray) -> list[list[str]]:
    """Return each group's keywords by class-based TF-IDF. `groups` holds the group index of each of `texts`."""
    documents: list[list[str]] = [[] for _ in range(groups.max() + 1)]
    for text, group in zip(texts, groups, strict=True):
        if len(documents[group]) < MAX_FIT_SAMPLES // 10:
            documents[group].append(text)
    vectorizer = CountVectorizer(stop_words="english", token_pattern=r"\b[^\W\d_]{2,}\b", max_features=20_000)
    try:
        frequency = vectorizer.fit_transform(" ".join(document) for document in documents).toarray()
    except ValueError:  # empty vocabulary
        return [[] for _ in documents]
    inverse_frequency = np.log1p(frequency.sum(axis=1).mean() / frequency.sum(axis=0))
    scores = frequency * inverse_frequency * np.sqrt(frequency / frequency.sum(axis=0))
    words = vectorizer.get_feature_names_out()
    keywords = []
    for group_scores in scores:
        top_indices = np.argsort(-group_scores, kind="stable")[:KEYWORD_COUNT]
        keywords.append([str(words[index]) for index in top_indices if group_scores[index]])
    return keywords
