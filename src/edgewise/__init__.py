"""edgewise"""
