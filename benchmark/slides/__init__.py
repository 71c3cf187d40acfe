"""Reading slides at a stated resolution, finding tissue, and laying the patch grid."""
