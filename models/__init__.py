"""What is believed: the data, the luminosity functions and their likelihoods, in pure JAX."""

# Whichever model or data class is imported first, a Sample must already be a JAX pytree.
from phistar.models.likelihood import traced_sample as traced_sample
